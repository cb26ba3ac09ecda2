"""Groups of labeled cases: loading them, splitting them by patient, and scoring methods on them."""

from lungkit.cohorts.cohort import Cohort, bundled_cohorts, load_cohort, patient_folds

__all__ = ["Cohort", "bundled_cohorts", "load_cohort", "patient_folds"]
