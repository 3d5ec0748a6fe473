"""The OpenFeature Remote Evaluation Protocol. Each parameter is a flag."""
