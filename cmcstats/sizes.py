"""The most rows that a step uses, by the precision that it needs. It takes a fixed sample."""

# A level or a variance, on which some models are compared.
TINY_SAMPLE = 500
# Something costly that is only compared or matched.
CRUDE_SAMPLE = 1_000
# A rank, a test for a gross fault, or the points of a picture.
SMALL_SAMPLE = 2_000
# A share or a correlation, to two digits.
ROUGH_SAMPLE = 5_000
# A kernel, or the choice between some models.
MEDIUM_SAMPLE = 10_000
# A printed digit of a mean, or a regression with up to a few hundred coefficients.
FINE_SAMPLE = 20_000
# A tail, a rare event, or anything whose own sampling error is reported.
LARGE_SAMPLE = 50_000
# Beyond this, a flexible model gains less than its time is worth.
LARGEST_SAMPLE = 100_000
# What only sorts or adds up its rows, and should be exact in nearly every study.
NEARLY_ALL = 2**18

# A regression costs rows times columns squared, and gains little from more columns than this.
MANY_COLUMNS = 300
