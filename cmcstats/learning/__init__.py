"""Stage 2: arrays become models, each fitted without the people it will judge."""
