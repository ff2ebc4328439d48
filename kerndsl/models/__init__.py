"""Estimators in the manner of scikit-learn, and their files. Each module is imported on first need."""
