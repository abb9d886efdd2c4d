"""The user's own scikit-learn estimator as a learner."""
