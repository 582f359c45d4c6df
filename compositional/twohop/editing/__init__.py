"""The methods that change a model's weights, under the same rule as `methods`."""
