"""Collaborative representation classifiers.

After Wu, Timofte and Van Gool, "Learned Collaborative Representations for Image Classification".
Samples are rows here, and columns in the paper. The modules of this package use this notation:

    M, N        the numbers of training samples and of features
    X           the training samples at unit length (M×N); X_c is the rows of class c
    K           the Gram matrix XXᵀ, or a kernel matrix
    γ           the learned weight of each sample
    d, w        each sample's penalty λ̃(1 + κγ), and 1/d; D and W are their diagonal matrices
    β           the code (K + D)⁻¹Xq of a query q: its ridge regression coefficients on the training samples
    B           (K + D)⁻¹K, whose column i is the code of sample i; B⁺ within classes, B⁻ between them
    pos, neg    the sums of squares along each row of B⁺ and of B⁻
    l           the squared error of reconstructing each sample from the other classes, ‖xᵢ − XᵀB⁻[:, i]‖²
"""

from lcrc_dist.classifiers.estimators import CRC, LCRC, WCRC
from lcrc_dist.classifiers.procrc import ProCRC

__all__ = ["CRC", "LCRC", "WCRC", "ProCRC"]
