"""Stage 4: the published methods, assembled from learners and scores."""
