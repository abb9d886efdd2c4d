"""The propensity, the loss and each arm's mean, in every repeat and imputation."""
