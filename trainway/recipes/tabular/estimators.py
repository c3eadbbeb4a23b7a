"""The short names of the estimators for tables."""

from __future__ import annotations

# The module, and its classes for classification and for regression.
SHORT_NAMES = {
    "boosting": (
        "sklearn.ensemble",
        "HistGradientBoostingClassifier",
        "HistGradientBoostingRegressor",
    ),
    "forest": ("sklearn.ensemble", "RandomForestClassifier", "RandomForestRegressor"),
    "linear": ("sklearn.linear_model", "LogisticRegression", "Ridge"),
    "xgboost": ("xgboost", "XGBClassifier", "XGBRegressor"),
    "lightgbm": ("lightgbm", "LGBMClassifier", "LGBMRegressor"),
    "catboost": ("catboost", "CatBoostClassifier", "CatBoostRegressor"),
}


def library_of(name: str) -> str:
    """Return the top module that a `model.name` needs. A bare class is one of scikit-learn's."""
    path = SHORT_NAMES[name][0] if name in SHORT_NAMES else name if ":" in name else "sklearn"
    return path.partition(":")[0].partition(".")[0]
