"""The steps of `cmc()`, from a cohort to each person's forecast."""
