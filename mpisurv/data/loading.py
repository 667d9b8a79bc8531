"""From HDF5 files to each rank's `Blocks`."""

import resource
from collections import Counter, deque
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from mpisurv.arrays import Array
from mpisurv.data.blocks import Blocks, Part, Sample
from mpisurv.data.hdf5 import DataFile, Header, StoredRows, read_header
from mpisurv.data.partition import block_sizes, share_of
from mpisurv.data.ranges import SITE_ROWS, quartiles, unit_warnings
from mpisurv.data.recoding import Recoding
from mpisurv.data.sampling import with_units, with_weights
from mpisurv.data.strata import from_dataset, from_terms, with_strata
from mpisurv.data.subjects import Identified, subject_warnings
from mpisurv.data.validation import check_headers, require_same_outcome, with_outcomes
from mpisurv.design.agreement import disagreement, united
from mpisurv.design.formula import formula_variables, require_one_choice, used_variables
from mpisurv.design.keys import label_keys
from mpisurv.design.names import find_column, find_columns, folded_name, list_items
from mpisurv.design.options import TableOptions
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.schema import MAX_STRATA, Schema
from mpisurv.errors import InputError, listed
from mpisurv.parallel.comm import Comm
from mpisurv.parallel.ranges import union

AT_CONVERSION = " Such options go to `mpisurv convert`."


def require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"There is no file {path}.")


class DataFiles:
    """One file, or several sites. Each is opened only on the ranks that need it."""

    def __init__(self, paths: Sequence[Path], comm: Comm, stack: ExitStack, opened: h5py.File | None = None) -> None:
        """With as many ranks as sites, a rank opens no file but its own. Collective."""
        self._paths, self._comm, self._stack = paths, comm, stack
        self._is_scratch = opened is not None
        self._recent = deque[h5py.File](maxlen=_most_open_files())
        self._files = {0: DataFile(Path(opened.filename), self._recent, opened)} if opened else {}
        for site in range(len(paths)) if comm.is_root else ():
            self._file(site)
        comm.any(False)  # rank 0 has stamped every file before another rank opens any
        self._source = str(paths[0])
        dealt = range(comm.rank, len(paths), comm.size)
        hands = comm.collect([self._header(site) for site in dealt])
        self._headers = [hands[site % comm.size][site // comm.size] for site in range(len(paths))]

    def load(
        self, options: TableOptions, blocks: int | None, outcomes: bool, uses: Collection[str], like: Schema | None
    ) -> Blocks:
        """The arguments are those of `open_data`. Collective."""
        headers = self._headers
        check_headers(dict(zip(map(str, self._paths), headers, strict=True)), options, outcomes)
        has_sites = len({header.site and header.site.name for header in headers}) == 1
        offered = united([_with_site(header) if has_sites else header.schema for header in headers])
        if like:
            options = replace(options, min_time=options.min_time or like.options.min_time)
            options = replace(options, strata=like.options.strata if like.strata else ())
        if like and outcomes:
            require_same_outcome(like.options, offered.options, options, self._source)
        schema = self._as_for(like, offered, options, outcomes) if like else self._chosen(options, offered)
        data = self._shared_out(schema, blocks)
        if outcomes:
            entry = self._vector(data, "entry") if "entry" in headers[0].datasets else None
            data = with_outcomes(data, self._vector(data, "time"), self._vector(data, "event"), entry, options.min_time)
            if headers[0].warnings is None and schema.options.event and not schema.censored:  # its notes do not say
                data = data.noted(schema.event_note(schema.options.event_value or ["1"]))
            data = data.warned(*self._subject_warnings(data, options), *self._unit_warnings(data))
        data = self._as_drawn(data, outcomes)
        data = self._stratified(data, offered, options.strata if "stratum" in uses else None, blocks)
        if data.schema.image and "image" not in uses:
            data = replace(data, schema=replace(data.schema, image=None)).noted("The images are not used here.")
        self._comm.any(False)  # and checks them once the others have stamped theirs
        for file in self._files.values():
            file.stamp.check()
        return data

    def _chosen(self, options: TableOptions, offered: Schema) -> Schema:
        """The covariates that the options leave, in the user's order. A site's own column must be asked for."""
        require_one_choice(options.formula, options.covariates)
        strata = set(map(folded_name, list_items(options.strata, offered.names)))
        excluded = find_columns(options.exclude, [*offered.names, *self._identifier], self._source)
        wanted = self._headers[0].schema.names
        wanted = wanted if options.covariates is None else find_columns(options.covariates, offered.names, self._source)
        wanted = [name for name in wanted if name not in excluded and folded_name(name) not in strata]

        formula = options.formula
        if formula:
            wanted = formula_variables(formula, dict.fromkeys(offered.names), wanted, excluded, self._source)
        elif options.covariates is None and (formula := offered.options.formula):
            # Its columns were looked for when it was converted, and those that it removes are gone.
            wanted = used_variables(formula, offered.names, wanted, excluded)
        keep_extremes = options.keep_extremes or offered.options.keep_extremes
        return replace(
            offered.keeping(wanted), options=replace(offered.options, formula=formula, keep_extremes=keep_extremes)
        )

    def _as_for(self, model: Schema, offered: Schema, options: TableOptions, outcomes: bool) -> Schema:
        if options.event_value:  # which the file has too, so it is meant
            model = replace(model, options=replace(model.options, event_value=offered.options.event_value))
        names = dict.fromkeys(offered.names)
        given = offered.keeping([find_column(name, names, self._source) for name in model.names])
        if difference := disagreement(model, given if model.image else replace(given, image=None), outcomes):
            raise InputError(
                f"The model and {self._source} disagree: {difference}. "
                "Give the table as DATA, and it will be read as the model's own was."
            )
        return replace(given, terms=model.terms)

    def _shared_out(self, schema: Schema, blocks: int | None) -> Blocks:
        comm, headers = self._comm, self._headers
        several = len(headers) > 1
        if blocks is not None and several:
            raise InputError("--blocks cannot be used with site files: each file is one block.")
        sizes = [header.rows for header in headers] if several else block_sizes(headers[0].rows, blocks, comm.size)
        parts = []
        for block, span in share_of(comm.rank, comm.size, sizes):
            site, offset = (block, 0) if several else (0, sum(sizes[:block]))
            header, path = headers[site], str(self._paths[site])
            recoding = Recoding.between(_with_site(header).terms, schema, path)
            rows = StoredRows(self._file(site), range(offset + span.start, offset + span.stop), recoding)
            label = header.site.levels[0] if header.site and header.site.levels else None
            parts.append(Part(block, rows, path if several else None, label))
        left_out = sum((Counter(header.left_out) for header in headers), Counter[str]())
        notes = tuple(dict.fromkeys(note for header in headers for note in header.notes))
        warnings = tuple(dict.fromkeys(warning for header in headers for warning in header.warnings or ()))
        warnings = tuple(warning + ("" if self._is_scratch else AT_CONVERSION) for warning in warnings)
        sample = Sample(sum(sizes), 0, comm.size, len(sizes), several, dict(left_out), notes, warnings)
        return Blocks(comm, schema, sample, parts, Outcomes.unknown(sum(len(part.rows) for part in parts)))

    @property
    def _identifier(self) -> list[str]:
        """Its name, if there is one."""
        return (
            [self._headers[0].schema.options.id or "id"] if all("id" in each.datasets for each in self._headers) else []
        )

    def _subject_warnings(self, data: Blocks, options: TableOptions) -> list[str]:
        """`convert` has checked the files that it wrote. Collective."""
        excluded = set(map(folded_name, list_items(options.exclude, self._identifier)))
        names = [name for name in self._identifier if folded_name(name) not in excluded]
        if not names or all(header.warnings is not None for header in self._headers):
            return []
        pieces = (
            Identified(ids, data.outcomes[span], part.block if part.file else 0)
            for ids, (part, span) in zip(self._vectors(data, "id"), data.spans(), strict=True)
        )
        return subject_warnings(names[0], pieces, data.sample.rows, self._comm)

    def _unit_warnings(self, data: Blocks) -> list[str]:
        """The rank that holds a site's first rows looks at them. Collective."""
        if not data.sample.sites:
            return []
        found = []
        for part in data.parts:
            if isinstance(part.rows, StoredRows) and part.rows.span.start == 0 and len(part.rows):
                first_rows = replace(part.rows, span=range(min(SITE_ROWS, self._headers[part.block].rows)))
                x = np.vstack([tile.copy() for tile in first_rows.tiles()])
                found.append((part.site or part.file or "", quartiles(np.c_[x, first_rows.vector("time")])))
        sites = dict(site for mine in self._comm.to_root(found) for site in mine)
        by_site = np.array(list(sites.values()))
        columns = [*data.schema.columns, data.schema.options.time_column]
        warnings = list(unit_warnings(list(sites), columns, by_site)) if sites else []
        for role in ("time", "event"):
            names = {getattr(header.schema.options, role) for header in self._headers} - {None}
            if len(set(map(folded_name, names))) > 1:
                warnings.append(f"The sites take the {role} from {listed(sorted(names))}. These must mean the same.")
        return self._comm.broadcast(warnings)

    def _as_drawn(self, data: Blocks, outcomes: bool) -> Blocks:
        """Collective."""
        roles = {"weight": "weights", "count": "counts", "cluster": "cluster", "survey_stratum": "survey_strata"}
        roles = {**(roles if outcomes else {}), "offset": "offset"}
        held = {
            role: np.concatenate([np.empty(0, "S1" if name in ("cluster", "survey_stratum") else float), *pieces])
            if not (pieces := self._vectors(data, name))
            else np.concatenate(pieces)
            for name, role in roles.items()
            if name in self._headers[0].datasets
        }
        data = data.with_options(**{role: getattr(data.schema.options, role) or role for role in held})
        data = replace(data, offset=held.get("offset"))
        if (weight := held.get("weights", held.get("counts"))) is not None:
            data = with_weights(data, weight.astype(float))
        return with_units(data, held.get("cluster"), held.get("survey_strata"))

    def _stratified(self, data: Blocks, offered: Schema, asked: Sequence[str] | None, blocks: int | None) -> Blocks:
        """From the terms `asked` for, or by default from /stratum. With None, the caller has no use for strata."""
        first = self._headers[0]
        own = (first.schema.options.strata or ("stratum",)) if "stratum" in first.datasets else ()
        names = list(list_items(asked or (), [*offered.names, *own]))
        if own and asked is not None and list(map(folded_name, names or own)) == list(map(folded_name, own)):
            keys = np.concatenate([np.empty(0, np.int64), *map(label_keys, self._vectors(data, "stratum"))])
            if union(keys, self._comm, MAX_STRATA) is None:
                schema = replace(data.schema, strata=None, many_strata=True)
                return replace(data, schema=schema, strata=keys).with_options(strata=own)
            known = [self._headers[part.block if part.file else 0].schema.strata for part in data.parts]
            return with_strata(data, own, list(map(from_dataset, self._vectors(data, "stratum"), known)))
        if set(map(folded_name, names)) & set(map(folded_name, own)):
            raise InputError(
                f"{self._source} was converted with --strata {','.join(own)}. "
                f"Convert it again with --strata {','.join(names)}."
            )
        data = replace(data, schema=replace(data.schema, strata=None))
        data = data.noted(f"The file's strata, {listed(own)}, are not used here.") if own else data
        if not names:
            return data
        source = self._shared_out(offered.keeping(find_columns(names, offered.names, self._source)), blocks)
        return with_strata(data, source.schema.names, [from_terms(source)])

    def _vector(self, data: Blocks, name: str) -> Array:
        return np.concatenate([np.empty(0, bool if name == "event" else float), *self._vectors(data, name)])

    def _vectors(self, data: Blocks, name: str) -> list[Array]:
        return [part.rows.vector(name) for part in data.parts if isinstance(part.rows, StoredRows)]

    def _header(self, site: int) -> Header:
        with self._file(site).opened() as file:
            return read_header(file, str(self._paths[site]))

    def _file(self, site: int) -> DataFile:
        if site not in self._files:
            self._files[site] = DataFile(self._paths[site], self._recent)
            self._stack.callback(self._files[site].close)
        return self._files[site]


def _most_open_files() -> int | None:
    """Half of the limit is left to MPI and the libraries."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return None if limit == resource.RLIM_INFINITY else limit // 2


def _with_site(header: Header) -> Schema:
    """A site's column has one level there, and so takes no room in x."""
    if header.site is None or header.site.name in header.schema.names:
        return header.schema
    return replace(header.schema, terms=(*header.schema.terms, header.site))
