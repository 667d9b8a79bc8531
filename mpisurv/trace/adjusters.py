"""What is fitted beside the images with no penalty: the intercept, the covariates, and each site's own intercept."""

import numpy as np

from mpisurv.arrays import Bools, Floats
from mpisurv.data.blocks import Blocks
from mpisurv.numerics.quadratic import COLLINEAR, Scaling


class Adjusters:
    """A basis of their weighted columns, orthonormal over all ranks.

    With Z = [1, standardised x, site indicators], (rows, 1 + p + sites), and each row times the root of its share of
    the weight, basis = Z W. The sites get only the directions that the covariates leave, so that a covariate which
    is fixed at each site keeps its coefficient.
    """

    def __init__(self, blocks: Blocks, used: Bools, root_weight: Floats, scaling: Scaling) -> None:
        """Collective."""
        comm = blocks.comm
        self._scaling = scaling
        columns = scaling.design(blocks.matrix()[used]) * root_weight[:, None]
        self._whitener = np.linalg.inv(np.linalg.cholesky(comm.sum(columns.T @ columns))).T
        self.basis = columns @ self._whitener
        self._subjects = np.empty(0)  # at each site
        if blocks.sites is None:
            return

        sites = len(blocks.sites.labels)
        indicators = (blocks.sites.membership[used, None] == np.arange(sites)) * root_weight[:, None]
        is_seen = comm.sum(indicators.sum(axis=0)) > 0
        self._subjects = comm.sum(np.bincount(blocks.sites.membership, minlength=sites)) * is_seen
        explained = comm.sum(self.basis.T @ indicators)  # (1 + p, sites)
        rest = indicators - self.basis @ explained
        spectrum, vectors = comm.broadcast(np.linalg.eigh(comm.sum(rest.T @ rest)))
        kept = spectrum > COLLINEAR
        of_sites = vectors[:, kept] / np.sqrt(spectrum[kept])
        self.basis = np.hstack([self.basis, rest @ of_sites])
        self._whitener = np.block(
            [
                [self._whitener, -self._whitener @ explained @ of_sites],
                [np.zeros((sites, len(explained))), of_sites],
            ]
        )

    def unscaled(self, on_basis: Floats) -> tuple[float, Floats, Floats]:
        """The level at the centre and the mean site, the slopes, and each site's own level less that mean."""
        covariates, own = np.split(self._whitener @ on_basis, [1 + len(self._scaling.centre)])
        level, slopes = self._scaling.unscaled(covariates)
        mean = float(own @ self._subjects / max(self._subjects.sum(), 1))
        return level + mean, slopes, np.where(self._subjects > 0, own - mean, 0.0)
