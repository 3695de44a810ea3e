"""PASS, FOMO and the baselines. Shapes: M exemplars, N attributes, R regions, K known classes."""
