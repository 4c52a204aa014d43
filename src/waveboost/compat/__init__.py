"""Other names for waveboost: `lightgbm`, and the module paths of earlier releases."""
