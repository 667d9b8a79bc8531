"""The command that fits each term in turn."""

from dataclasses import replace
from typing import Any

from mpisurv.cli.job import Job
from mpisurv.cli.options import Data, Folder, Force, with_adjusters
from mpisurv.design.options import TableOptions
from mpisurv.errors import InputError
from mpisurv.methods import SCAN, STRATA, function


def scan(
    job: Job, table: TableOptions, settings: dict[str, Any], data: Data, output: Folder = None, force: Force = False
) -> int:
    from mpisurv.tables.loading import data_files, is_table, open_data

    fitter = SCAN(**settings)
    if table.strata and not fitter.uses(STRATA):
        raise InputError("--strata is for Cox's model, so it does not go with --distribution. Name them in --adjust.")
    table = with_adjusters(table, fitter.settings.adjust)
    folder = job.result_folder("scan", output, force, data)
    function(SCAN.fit)  # imports are start-up, so they come before the first timed stage

    # Every covariate keeps its missing cells. The scan itself leaves out the rows that lack an adjuster.
    reads_table = job.comm.broadcast(job.comm.is_root and is_table(data_files(data)[0]))
    reading = replace(table, keep_missing=reads_table, drop_missing=table.drop_missing and reads_table)
    uses = [each.name for each in SCAN.supports if fitter.uses(each)]
    with open_data(data, reading, job.comm, log_time=bool(fitter.settings.distribution), uses=uses) as rows:
        rows = rows.with_options(drop_missing=table.drop_missing or rows.schema.options.drop_missing)

        def identity() -> dict[str, Any]:
            return function(SCAN.identity)(rows, fitter.settings)

        with job.resumable(output, identity) as checkpoint:
            result = fitter.fit(rows, checkpoint=checkpoint)
    return job.deliver(lambda: function(SCAN.report)(result), folder)
