"""From HDF5 files to each rank's `Blocks`."""

import resource
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from mpisurv.arrays import Array, Bools
from mpisurv.data.blocks import Blocks, Part, Sample
from mpisurv.data.causes import with_causes
from mpisurv.data.hdf5 import DataFile, Header, StoredRows, read_header
from mpisurv.data.partition import block_sizes, share_of
from mpisurv.data.ranges import SITE_CELLS, SITE_ROWS, quartiles, unit_warnings
from mpisurv.data.recoding import Recoding
from mpisurv.data.sampling import as_drawn, lost_role_notes
from mpisurv.data.sites import with_files_as_sites, with_sites_for
from mpisurv.data.stored import (
    Place,
    RoleFinder,
    Stored,
    census_warnings,
    drawn_vectors,
    own_places,
    weighed_rows,
)
from mpisurv.data.strata import by_dataset, by_terms
from mpisurv.data.subjects import Identified, Repeats, find_repeats
from mpisurv.data.validation import (
    check_headers,
    idle_entry_note,
    require_same_outcome,
    surviving_to,
    time_fault,
    with_outcomes,
)
from mpisurv.design.agreement import disagreement, united
from mpisurv.design.formula import formula_variables, require_one_choice, used_variables
from mpisurv.design.grids import Turn
from mpisurv.design.images import best_known
from mpisurv.design.names import find_column, find_columns, folded_name, list_items
from mpisurv.design.options import Given, TableOptions
from mpisurv.design.outcomes import Outcomes
from mpisurv.design.schema import Schema
from mpisurv.errors import InputError, counted, listed
from mpisurv.parallel.comm import Comm

MOST_UNIT_WARNINGS = 10
AT_CONVERSION = " Such options go to `mpisurv convert`."


def require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"There is no file {path}.")


class DataFiles:
    """One file, or several sites. Each is opened only on the ranks that need it."""

    def __init__(self, paths: Sequence[Path], comm: Comm, stack: ExitStack, opened: h5py.File | None = None) -> None:
        """With as many ranks as sites, a rank opens no file but its own. Collective."""
        self._paths = paths
        self._comm = comm
        self._stack = stack
        self._is_scratch = opened is not None
        self._recent = deque[h5py.File](maxlen=_most_open_files())
        self._files = {0: DataFile(Path(opened.filename), self._recent, opened)} if opened else {}
        if comm.is_root:
            for site in range(len(paths)):
                self._file(site)
        comm.any(False)  # rank 0 has stamped every file before another rank opens any
        self._source = str(paths[0])

        # The ranks take turns to read the headers, and each gets them all.
        dealt = range(comm.rank, len(paths), comm.size)
        hands = comm.collect([self._header(site) for site in dealt])
        self._headers = [hands[site % comm.size][site // comm.size] for site in range(len(paths))]

    def load(
        self,
        options: TableOptions,
        blocks: int | None,
        outcomes: bool,
        uses: Collection[str],
        like: Schema | None,
        to_fit: bool = True,
        given: Given = None,
    ) -> Blocks:
        """The arguments are those of `open_data`. Collective."""
        headers = self._headers
        entry = self._entry_in_x(options)
        offered = self._offered(replace(options, entry=None) if entry else options, outcomes)
        if like:
            strata = like.options.strata if like.is_stratified else ()
            options = replace(options, min_time=options.min_time or like.options.min_time, strata=strata)
        if like and outcomes:
            require_same_outcome(like.options, offered.options, options, self._source)

        # Which columns have a role, and which are the covariates.
        roles = RoleFinder(headers, offered, self._source)
        places = roles.for_model(options, like.options, outcomes) if like else roles.for_fit(options, outcomes)
        with_role = [place.name for place in (*places.values(), entry) if place and place.dataset is None]
        schema = self._as_for(like, offered, options, outcomes) if like else self._chosen(options, offered, with_role)
        stored = Stored(headers, offered, self._shared_out(schema, blocks), partial(self._shared_out, blocks=blocks))

        # The rows that weigh anything, their outcomes, and how they were drawn.
        data, kept, weights = weighed_rows(stored, places)
        repeats = None
        if outcomes:
            data = self._with_outcomes(data, stored, kept, entry, options.min_time)
            data = data.noted(*lost_role_notes(like.options, data.schema.options)) if like else data
            repeats = None if "cluster" in places else self._repeats(data, stored, kept, options, like, places)
        if repeats and repeats.overlap:
            message = repeats.overlap_message(is_stored=not self._is_scratch)
            if to_fit:
                raise InputError(message)
            data = data.warned(message)
            repeats = None
        vectors, stratum_of, notes = drawn_vectors(stored, places, data, kept)
        data = data.noted(*(note for note in notes if note not in data.sample.notes))
        data = as_drawn(data, weights | vectors, repeats, stratum_of, to_score=bool(like))
        data = data.warned(*census_warnings(headers, places))
        if outcomes:
            data = self._with_causes(data, stored, kept, options.censored_value, like)
        else:
            data = self._given(data, stored, given, like)

        asked = options.strata if "stratum" in uses else None
        if like and like.sites:
            asked = like.site_column([*offered.names, *self._own_strata]) or None
        data = self._stratified(data, stored, kept, asked, many=bool(like and like.many_strata))
        data = self._with_images(data, are_used="image" in uses)
        data = with_sites_for(like, data, self._paths[0].stem) if like else data

        self._comm.any(False)  # rank 0 checks the files' stamps once the others have taken theirs
        for file in self._files.values():
            file.stamp.check()
        return data

    def _offered(self, options: TableOptions, outcomes: bool) -> Schema:
        """Every term and level of the files, once they are shown to agree with each other and with the options."""
        check_headers(dict(zip(map(str, self._paths), self._headers, strict=True)), options, outcomes)
        return united([_with_site(header) if self._site_column else header.schema for header in self._headers])

    @property
    def _site_column(self) -> str | None:
        """The column by which `convert --site` split them, if it split them all by the same."""
        names = {header.site.name if header.site else None for header in self._headers}
        return names.pop() if len(names) == 1 else None

    def _with_images(self, data: Blocks, are_used: bool) -> Blocks:
        if not data.schema.image:
            return data
        if are_used:
            return with_files_as_sites(data, self._site_column)
        return replace(data, schema=replace(data.schema, image=None)).noted("The images are not used here.")

    def _chosen(self, options: TableOptions, offered: Schema, with_role: Collection[str]) -> Schema:
        """The covariates that the options leave, in the user's order. A site's own column must be asked for."""
        require_one_choice(options.formula, options.covariates)
        strata = set(map(folded_name, list_items(options.strata, offered.names)))
        outside_x = [*self._identifier, *(place.name for place in own_places(self._headers[0]).values())]
        excluded = set(find_columns(options.exclude, [*offered.names, *outside_x], self._source))
        wanted = [name for name in self._headers[0].schema.names if name not in with_role]
        wanted = wanted if options.covariates is None else find_columns(options.covariates, offered.names, self._source)
        wanted = [name for name in wanted if name not in excluded and not (strata and folded_name(name) in strata)]

        formula = options.formula
        if formula:
            wanted = formula_variables(formula, dict.fromkeys(offered.names), wanted, excluded, self._source)
        elif options.covariates is None and (formula := offered.options.formula):
            # Its columns were looked for when it was converted, and those that it removes are gone.
            wanted = used_variables(formula, offered.names, wanted, excluded)
        keep_extremes = options.keep_extremes or offered.options.keep_extremes
        exclude = (*offered.options.exclude, *(name for name in self._identifier if name in excluded))  # for `score`
        chosen = replace(offered.options, formula=formula, keep_extremes=keep_extremes, exclude=exclude)
        return replace(offered.keeping(wanted), options=chosen)

    def _as_for(self, model: Schema, offered: Schema, options: TableOptions, outcomes: bool) -> Schema:
        """The model's terms, if the files have them in the same sense."""
        if options.event_value:  # which the file has too, so it is meant
            model = replace(model, options=replace(model.options, event_value=offered.options.event_value))
        names = dict.fromkeys(offered.names)
        given = offered.keeping([find_column(name, names, self._source) for name in model.names])
        if difference := disagreement(model, given if model.image else replace(given, image=None), outcomes):
            source = "the table as DATA, with --images" if model.image else "the table as DATA"
            raise InputError(
                f"The model and {self._source} disagree: {difference}. "
                f"Give {source}, and it will be read as the model's own was."
            )
        return replace(given, terms=model.terms, image=best_known([model.image, given.image]))

    def _shared_out(self, schema: Schema, blocks: int | None) -> Blocks:
        """This rank's rows, in the terms of the schema, with no outcomes yet."""
        comm = self._comm
        headers = self._headers
        several = len(headers) > 1
        if blocks is not None and several:
            raise InputError("--blocks cannot be used with site files: each file is one block.")
        sizes = [header.rows for header in headers] if several else block_sizes(headers[0].rows, blocks, comm.size)
        parts = []
        for block, span in share_of(comm.rank, comm.size, sizes):
            site, offset = (block, 0) if several else (0, sum(sizes[:block]))
            header = headers[site]
            path = str(self._paths[site])
            recoding = Recoding.between(_with_site(header), schema, path)
            turn = header.schema.image.turn_to(schema.image) if header.schema.image and schema.image else Turn()
            rows = StoredRows(self._file(site), range(offset + span.start, offset + span.stop), recoding, turn)
            label = header.site.levels[0] if header.site and header.site.levels else None
            parts.append(Part(block, rows, path if several else None, label))
        left_out = sum((Counter(header.left_out) for header in headers), Counter[str]())
        notes = tuple(dict.fromkeys(note for header in headers for note in header.notes))
        warnings = tuple(dict.fromkeys(warning for header in headers for warning in header.warnings or ()))
        if not self._is_scratch:
            warnings = tuple(warning + AT_CONVERSION for warning in warnings)
        sample = Sample(sum(sizes), 0, comm.size, len(sizes), several, dict(left_out), notes, warnings)
        return Blocks(comm, schema, sample, parts, Outcomes.unknown(sum(len(part.rows) for part in parts)))

    @property
    def _identifier(self) -> list[str]:
        """Its name, if there is one."""
        if all("id" in header.datasets for header in self._headers):
            return [self._headers[0].schema.options.id or "id"]
        return []

    @property
    def _own_strata(self) -> tuple[str, ...]:
        """The columns that any /stratum was made from."""
        first = self._headers[0]
        return (first.schema.options.strata or ("stratum",)) if "stratum" in first.datasets else ()

    def _entry_in_x(self, options: TableOptions) -> Place | None:
        """The column that is named for that role, if the files have no times of entry of their own."""
        first = self._headers[0]
        if not options.entry or "entry" in first.datasets:
            return None
        return {folded_name(name): Place(name) for name in first.schema.names}.get(folded_name(options.entry))

    def _with_outcomes(
        self, data: Blocks, stored: Stored, kept: Bools | slice, in_x: Place | None, min_time: float | None
    ) -> Blocks:
        """Collective."""
        first = self._headers[0]
        schema = data.schema
        entry = stored.numbers("entry")[kept] if "entry" in first.datasets else None
        if in_x:
            entry = stored.quantity(in_x)[kept]
            data = data.with_options(entry=in_x.name)
        data = with_outcomes(data, stored.numbers("time")[kept], stored.numbers("event")[kept], entry, min_time)
        if first.warnings is None and schema.options.event and not schema.censored:  # its notes do not say
            data = data.noted(schema.event_note(schema.options.event_value or ["1"]))
        return data.warned(*self._unit_warnings(stored.rows))

    def _with_causes(
        self, data: Blocks, stored: Stored, kept: Bools | slice, declared: Sequence[str], like: Schema | None
    ) -> Blocks:
        """Collective."""
        sources = [header.schema for header in self._headers]
        codes = [code for source in sources for code in source.other_codes]
        positions = self._code_positions(data, stored, kept) if any(source.codes for source in sources) else None
        return with_causes(data, sources, positions, list(list_items(declared, codes)), like)

    def _code_positions(self, data: Blocks, stored: Stored, kept: Bools | slice) -> Array:
        """Zero for an event, and in a file that has one code. Collective."""
        found = np.zeros(len(stored.rows), np.uint16)
        is_bad = np.zeros(len(stored.rows), bool)
        for part, span in stored.rows.spans():
            codes = self._headers[part.block if part.file else 0].schema.codes
            if codes and isinstance(part.rows, StoredRows):
                positions = part.rows.vector("cause")
                is_bad[span] = ~np.isin(positions, range(len(codes)))
                found[span] = np.where(is_bad[span], 0, positions)
        remedy = "It counts from 0, which is censoring unless the schema says otherwise."
        data.refuse(is_bad[kept] & ~data.outcomes.event, "cause", "is no position among its labels", remedy)
        return found[kept]

    def _given(self, data: Blocks, stored: Stored, given: Given, like: Schema | None) -> Blocks:
        """For rows without outcomes. Collective."""
        options = stored.offered.options
        datasets = frozenset.intersection(*(header.datasets for header in self._headers))
        own = {options.time or options.end_date or "time": "time", options.entry or "entry": "entry"}
        places = {name: Place(name) for name in stored.offered.names}
        places |= {name: Place(name, dataset) for name, dataset in own.items() if dataset in datasets}
        if given is None:
            fitted = like and like.options.entry and not self._is_scratch and folded_name(like.options.entry)
            return data.noted(*(idle_entry_note(name) for name in places if folded_name(name) == fitted))
        if not isinstance(given, str):
            return surviving_to(data, given)
        place = places[find_column(given, places, self._source)]
        if like and place.dataset and len({like.options.known_unit, options.known_unit} - {None}) > 1:
            raise InputError(
                f"The model counts time in {like.options.known_unit}, and {self._source} in {options.known_unit}. "
                "Give the table as DATA, and it will be read as the model's own was."
            )
        times = stored.quantity(place)
        data.refuse(~np.isfinite(times), place.name, "is missing or infinite", "Correct the file.")
        data.refuse(times < 0, place.name, *time_fault("negative"))
        return surviving_to(data, times).with_options(entry=place.name)

    def _repeats(
        self,
        data: Blocks,
        stored: Stored,
        kept: Bools | slice,
        options: TableOptions,
        like: Schema | None,
        roles: Collection[str],
    ) -> Repeats | None:
        """The subjects with several rows, if the files have an identifier and there may be any. Collective."""
        headers = self._headers
        lists = (*options.exclude, *stored.offered.options.exclude, *(like.options.exclude if like else ()))
        excluded = set(map(folded_name, list_items(lists, self._identifier)))
        names = [name for name in self._identifier if folded_name(name) not in excluded]
        # `convert` has looked at the files that it wrote, but mere stretches of follow-up matter only to robust errors.
        is_cleared = all(header.warnings is not None and not header.may_repeat for header in headers)
        stretches_matter = data.outcomes.entry is not None and ("weights" in roles or "survey_strata" in roles)
        if not names or (is_cleared and not stretches_matter):
            return None

        def pieces() -> Iterator[Identified]:
            for ids, (part, span) in zip(stored.pieces("id", kept), data.spans(), strict=True):
                yield Identified(ids, data.outcomes[span], part.block if part.file else 0)

        return find_repeats(names[0], pieces, self._comm, of_one_table=all(header.site for header in headers))

    def _unit_warnings(self, data: Blocks) -> list[str]:
        """The rank that holds a site's first rows looks at them. Collective."""
        if not data.sample.sites:
            return []
        found = []
        looked_at = min(SITE_ROWS, SITE_CELLS // (1 + data.schema.width))
        for part in data.parts:
            if isinstance(part.rows, StoredRows) and part.rows.span.start == 0 and len(part.rows):
                first_rows = replace(part.rows, span=range(min(looked_at, self._headers[part.block].rows)))
                x = np.vstack([tile.copy() for tile in first_rows.tiles()])
                found.append((part.site or part.file or "", quartiles(np.c_[x, first_rows.vector("time")])))
        sites = dict(site for mine in self._comm.to_root(found) for site in mine)
        by_site = np.array(list(sites.values()))
        columns = [*data.schema.columns, data.schema.options.time_column]
        warnings = list(unit_warnings(list(sites), columns, by_site)) if sites else []
        if (more := len(warnings) - MOST_UNIT_WARNINGS) > 0:
            warnings[MOST_UNIT_WARNINGS:] = [f"The sites differ as much in {counted(more, 'more column')}."]
        for role in ("time", "event"):
            names = {getattr(header.schema.options, role) for header in self._headers} - {None}
            if len(set(map(folded_name, names))) > 1:
                warnings.append(f"The sites take the {role} from {listed(sorted(names))}. These must mean the same.")
        return self._comm.broadcast(warnings)

    def _stratified(
        self, data: Blocks, stored: Stored, kept: Bools | slice, asked: Sequence[str] | None, many: bool
    ) -> Blocks:
        """From the terms `asked` for, or by default from /stratum. With None, the caller has no use for strata."""
        offered = stored.offered
        own = self._own_strata
        data = replace(data, schema=replace(data.schema, strata=None, many_strata=False))
        names = list(list_items(asked or (), [*offered.names, *own]))
        if own and asked is not None and list(map(folded_name, names or own)) == list(map(folded_name, own)):
            return by_dataset(data, stored, kept, own, many)
        if set(map(folded_name, names)) & set(map(folded_name, own)):
            raise InputError(
                f"{self._source} was converted with --strata {','.join(own)}. "
                f"Convert it again with --strata {','.join(names)}."
            )
        data = data.noted(f"The file's strata, {listed(own)}, are not used here.") if own else data
        if not names:
            return data
        return by_terms(data, stored, kept, find_columns(names, offered.names, self._source), many)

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
