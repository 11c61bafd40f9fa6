"""Monte Carlo estimates of risks, at any sample size."""
