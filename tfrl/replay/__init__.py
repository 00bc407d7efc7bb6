"""Experience replay on the host: n-step sums, storage, shared frames and priorities."""

import numpy as np

# Transitions, as one array per field. Every array leads with the same axes.
Rows = dict[str, np.ndarray]
