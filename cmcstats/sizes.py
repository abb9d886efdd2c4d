"""The most rows that a step uses, by the precision that it needs. It takes a fixed sample."""

# A share or a correlation, to two digits.
ROUGH_SAMPLE = 5_000
# A printed digit of a mean, or a regression with up to a few hundred coefficients.
FINE_SAMPLE = 20_000
# A tail, a rare event, or anything whose own sampling error is reported.
LARGE_SAMPLE = 50_000
# Beyond this, a flexible model gains less than its time is worth.
LARGEST_SAMPLE = 100_000
