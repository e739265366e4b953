"""A NumPy and Numba implementation of musicnn's two networks: weight loading, input patches and inference.

J. Pons and X. Serra, "musicnn: pre-trained convolutional neural networks for music audio tagging", ISMIR 2019.
The weights are © Music Technology Group, Universitat Pompeu Fabra, under the ISC licence.
"""
