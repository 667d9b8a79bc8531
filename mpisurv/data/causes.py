"""From each row's code to its competing cause.

Each code besides the event's is censored or competing. The first of these to speak of it decides which:

1. a --censored-value that is `declared` now;
2. the one that its source was converted with, unless that is just the model's;
3. the model, if it codes the event alike;
4. any source that codes the event alike, and counts it as censored;
5. its own wording, by the rule in design/causes.py.

The schema's `causes` then name the competing codes: the model's first, and the rarest pooled.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpisurv.arrays import Array
from mpisurv.data.blocks import Blocks
from mpisurv.design.agreement import event_codes
from mpisurv.design.causes import (
    POOLED,
    Known,
    among,
    besides,
    censoring,
    distinct,
    named_causes,
    require_apart,
    require_no_slip,
)
from mpisurv.design.levels import meaning
from mpisurv.design.schema import EVENT_NOTE, Schema
from mpisurv.errors import InputError, listed
from mpisurv.wording import command, option


def with_causes(
    blocks: Blocks,
    sources: Sequence[Schema],
    positions: Array | None,
    declared: Sequence[str] = (),
    model: Schema | None = None,
) -> Blocks:
    """The blocks with their competing events, and a note on them. Collective.

    `sources` are the schemas of the files, or of the frame. `positions` are those of the rows' codes among their own
    source's `codes`, if any source has them. `declared` is a --censored-value that is given only now.
    """
    if declared or (model and model.causes) or any(each.codes or each.options.event_value for each in sources):
        blocks = _with_competing(_declaring(blocks, sources, declared), sources, positions, declared, model)
        blocks = _with_event_note(blocks, sources)
    return _beside_model(blocks, model) if model else blocks


def warned_of_lost_causes(blocks: Blocks) -> Blocks:
    """For a result that holds absolute risks, where the note on the codes becomes a warning."""
    if not (warnings := blocks.schema.risk_warnings):
        return blocks
    notes = tuple(note for note in blocks.sample.notes if not note.startswith(EVENT_NOTE))
    return replace(blocks, sample=replace(blocks.sample, notes=notes)).warned(*warnings)


def _declaring(blocks: Blocks, sources: Sequence[Schema], declared: Sequence[str]) -> Blocks:
    if not declared:
        return blocks
    options = blocks.schema.options
    codes = distinct(code for source in sources for code in source.other_codes or ["0"])
    require_apart(options.event_value or besides(["1"], codes), declared)
    require_no_slip(declared, codes, options.event_column)
    if unmatched := besides(declared, codes):
        blocks = blocks.warned(
            f"{option('censored_value')} {listed(unmatched)} matches no row. The codes are {listed(codes)}."
        )
    return blocks.with_options(censored_value=tuple(declared))


def _with_competing(
    blocks: Blocks, sources: Sequence[Schema], positions: Array | None, declared: Sequence[str], model: Schema | None
) -> Blocks:
    """Collective."""
    schema = blocks.schema
    model = model if model and event_codes(model) == event_codes(schema) else None  # or else its codes are others
    codes = distinct(code for each in (*([model] if model else []), *sources) for code in each.other_codes)
    by_source = _competing_by_source(sources, declared, model)
    merged = [at for at, source in enumerate(sources) if len(source.censored) > 1 and not source.codes]
    if any(by_source is None or by_source[at] for at in merged):
        if declared:
            raise InputError(
                f"A file of format version 1 does not tell {listed(codes)} apart, so {option('censored_value')} "
                f"cannot choose among them. Run {command('convert')} on its table again."
            )
        return replace(blocks, schema=replace(schema, censored=tuple(codes), codes=(), causes=()))
    if by_source is None:
        return replace(blocks, schema=schema.with_codes(codes, None))

    competing = distinct(code for each in by_source for code in each)
    censored = [besides(source.other_codes, each) for source, each in zip(sources, by_source, strict=True)]
    censored += [besides(model.censored, competing)] if model and not model.has_lost_causes else []
    schema = schema.with_codes(codes, distinct(code for each in censored for code in each))
    of_model = besides(model.causes, schema.censored) if model else []
    if not (competing or of_model):
        return replace(blocks, schema=schema)

    of_rows = _competing_of_rows(blocks, sources, positions, by_source, competing)
    subjects = blocks.comm.sum(np.bincount(of_rows, blocks.outcomes.unweighted.weight, 1 + len(competing)))
    causes = named_causes(dict(zip(competing, subjects[1:], strict=True)), of_model)
    blocks = replace(blocks, schema=replace(schema, causes=causes))
    if not causes:
        return blocks
    if competing and not all(source.other_codes or source.options.event for source in sources):
        blocks = blocks.warned("Some sites have no /cause, so all of their rows with no event count as censored.")
    place = {meaning(cause): at for at, cause in enumerate(causes, 1)}
    cause_of = np.array([0, *(place.get(meaning(code), place.get(POOLED, 0)) for code in competing)], np.uint8)
    return blocks.with_outcomes(replace(blocks.outcomes, competing=cause_of[of_rows]))


def _competing_by_source(
    sources: Sequence[Schema], declared: Sequence[str], model: Schema | None
) -> list[list[str]] | None:
    """Each source's competing codes, or None if that is unclear. Sources that code the event alike go together."""
    by_source: list[list[str]] = [[] for _ in sources]
    for events in dict.fromkeys(map(event_codes, sources)):
        alike = {at: source for at, source in enumerate(sources) if event_codes(source) == events}
        peers = list(alike.values())
        fitted = model if model and event_codes(model) == events else None
        codes = distinct(code for each in (*peers, *([fitted] if fitted else [])) for code in each.other_codes)
        by_rule = censoring(codes, declared, _known_censoring(peers, fitted))
        verdicts: dict[str | float, bool] = {}
        for at, source in alike.items():
            own = source.options.censored_value
            is_inherited = fitted and own == fitted.options.censored_value
            censored = among(codes, own) if own and not (declared or is_inherited) else by_rule
            if censored is None:
                return None
            by_source[at] = besides(source.other_codes, censored)
            for code in source.other_codes:
                if verdicts.setdefault(meaning(code), code in by_source[at]) != (code in by_source[at]):
                    raise InputError(
                        f"The sites disagree on whether {code!r} means censored. "
                        f"Name the codes that do, for all of them, with {option('censored_value')}."
                    )
    return by_source


def _known_censoring(sources: Sequence[Schema], model: Schema | None) -> Known:
    """A site's lone code beside an --event-value is not known: it was taken for censoring for want of another."""
    known = {
        meaning(code): True
        for source in sources
        if not source.causes_unclear
        and (source.codes or source.options.censored_value or not source.options.event_value)
        for code in (*source.censored, *source.options.censored_value)
    }
    if model and not (model.causes_unclear or model.has_lost_causes):
        known |= {meaning(code): code in model.censored for code in model.other_codes}
    return known


def _competing_of_rows(
    blocks: Blocks,
    sources: Sequence[Schema],
    positions: Array | None,
    by_source: Sequence[Sequence[str]],
    competing: Sequence[str],
) -> Array:
    """From 1, the position of each row's code among the `competing` ones; or else 0."""
    place = {meaning(code): at for at, code in enumerate(competing, 1)}
    of_rows = np.zeros(len(blocks), np.uint16)
    for part, span in blocks.spans():
        site = part.block if part.file else 0
        places = [place[meaning(code)] if code in by_source[site] else 0 for code in sources[site].other_codes]
        of_rows[span] = np.array(places or [0], np.uint16)[0 if positions is None else positions[span]]
    of_rows[blocks.outcomes.event] = 0
    return of_rows


def _with_event_note(blocks: Blocks, sources: Sequence[Schema]) -> Blocks:
    """In place of those that each source made from its own codes alone."""
    events = distinct(code for source in sources for code in source.options.event_value)
    if not (events or blocks.schema.codes):
        return blocks
    note = blocks.schema.event_note(events or ["1"])
    notes = [note if each.startswith(EVENT_NOTE) else each for each in blocks.sample.notes]
    return replace(blocks, sample=replace(blocks.sample, notes=tuple(dict.fromkeys([*notes, note]))))


def _beside_model(blocks: Blocks, model: Schema) -> Blocks:
    """With a warning wherever the rows' causes are not the model's."""
    schema = blocks.schema
    present = [cause for cause, subjects in blocks.sample.competing.items() if subjects]
    if model.causes and not present:
        return blocks.warned(
            f"The model allows for competing events ({listed(model.causes)}), and these rows show none. If any are "
            "coded as censored, the scores and the calibration are of another risk than the model's."
        )
    if present and not model.causes:
        return blocks.warned(
            f"These rows have competing events ({listed(present)}), and the model was fitted with none. "
            "Its risks make no allowance for them, and are scored against the absolute risk."
        )
    unseen = besides(schema.codes, model.other_codes) if event_codes(model) == event_codes(schema) else []
    if competing := besides(unseen, schema.censored):
        blocks = blocks.warned(
            f"The model never saw the code {listed(competing)}, which is taken for a competing event. "
            f"If it means censored, name all the codes that do with {option('censored_value')}."
        )
    return blocks
