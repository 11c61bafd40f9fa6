"""The population at one θ: its quadrature rules, its scores and its information."""
