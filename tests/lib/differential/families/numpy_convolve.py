"""`numpy.convolve` and `numpy.correlate`."""

from lib.differential.enrolment import Family
from lib.differential.strategies import array, one_of

Family("ad.lib.numpy.convolve", _=array(1), mode=one_of("full", "same", "valid"))
