"""What a model is: its parameters, its density and its sampler."""
