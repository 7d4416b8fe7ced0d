"""The functions that `import auxnav` provides. They import torch and numba only when they are called."""
