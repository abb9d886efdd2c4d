"""The members of the default learner. Each offers a few candidate fits for the blend to weigh."""
