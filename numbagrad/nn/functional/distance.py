"""Distances and similarities between vectors."""

from numbagrad.ops.reduce.distances import cosine_similarity, pairwise_distance, pdist

__all__ = ["cosine_similarity", "pairwise_distance", "pdist"]
