"""Other people: test a model on another cohort, update it there, or carry an effect to them."""
