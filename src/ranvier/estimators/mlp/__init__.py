"""`MLPClassifier` and `MLPRegressor`: replacements for the estimators of scikit-learn."""
