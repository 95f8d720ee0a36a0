"""Operators: tensors in, tensors out, with no use of mmdet."""
