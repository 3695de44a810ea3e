"""FQR-CNN in plain torch. Shapes: B images, Q queries, N cells, D width, K known classes."""
