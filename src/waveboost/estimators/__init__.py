"""The base class of the scikit-learn estimators, and the checks of their inputs."""
