"""The site of each row with an image. A scanner shows in its images, so a model gives each site an intercept."""

from dataclasses import replace

import numpy as np

from mpisurv.data.blocks import Blocks, Grouping
from mpisurv.data.grouping import SITE, by_file
from mpisurv.design.levels import positions
from mpisurv.design.schema import Schema
from mpisurv.errors import listed


def with_files_as_sites(blocks: Blocks, column: str | None) -> Blocks:
    """`column` is the one that they were split by. If it is a covariate, it needs nothing more. Collective."""
    if not blocks.sample.sites or column in blocks.schema.names:
        return blocks
    sites = by_file(blocks)
    return replace(blocks, sites=replace(sites, name=column or sites.name))


def with_sites_for(model: Schema, blocks: Blocks, file_stem: str | None = None) -> Blocks:
    """For a model's new rows, whose column of sites, if they have it, was read as their strata. Collective.

    Sites that were converted apart are named by their files, so a lone file of such a name is that site.
    """
    if model.sites is None:
        return blocks
    name = model.sites.name
    if blocks.strata is not None and blocks.schema.strata:
        blocks = replace(blocks, sites=Grouping(name, blocks.schema.stratum_labels, blocks.strata))
    elif blocks.sites is None and name == SITE and file_stem and file_stem in (model.sites.levels or ()):
        blocks = replace(blocks, sites=Grouping(name, [file_stem], np.zeros(len(blocks), np.int64)))
    blocks = replace(blocks, strata=None, schema=replace(blocks.schema, strata=None, many_strata=False))
    blocks = blocks.with_options(strata=())
    if blocks.sites is None:
        return blocks.warned(
            f"The model has an intercept for each site, and these rows have no column {name!r}. All take the mean "
            "intercept, which suits none if their scanners differ."
        )
    known = positions(blocks.sites.labels, model.sites.levels or ())
    if unseen := [label for label in blocks.sites.labels if label not in known]:
        return blocks.warned(f"The model never saw the site {listed(unseen)}, whose rows take the mean intercept.")
    return blocks
