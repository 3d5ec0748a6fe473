"""Commands for a person's requests about their data."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from tapsplit.cli.options import Data, Encoding, Json, Sheet, name_value_pairs
from tapsplit.cli.output import print_outcome, progress_bar
from tapsplit.cli.server import Kafka, KafkaOptions, KafkaTopic, _kafka_settings
from tapsplit_protocol.errors import TapsplitError

if TYPE_CHECKING:
    from tapsplit.api.privacy.forgetting import Erasure
    from tapsplit_pipeline.warehouse.privacy.identity import Unfollowed

commands = typer.Typer()

UserId = Annotated[str | None, Argument(help="Short for --id user_id=USER_ID.")]
Ids = Annotated[
    list[str] | None, Option("--id", metavar="NAME=VALUE", help="An id of the person, as in device_id=d9.")
]
Follow = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="Also follow this kind of id, which is one person's in your app. Repeats."),
]

_MAX_SHOWN = 10
_MAX_SHOWN_OF_A_KIND = 3
_REASONS = {
    "placeholder": "it is a placeholder for a missing id",
    "group_kind": "this kind of id can belong to a group (if it is theirs alone, name it with --id)",
    "user": "it is a user who may be someone else (if it is the same person, name it with --id)",
    "other_user": "another user has sent it too",
    "other_people": "it was also sent with devices or anonymous ids that are not known to be theirs",
    "shared_before": "an earlier erasure found that people share it",
}


@commands.command()
def forget(
    user_id: UserId = None,
    ids: Ids = None,
    file: Annotated[
        Path | None,
        Option(
            "--file", metavar="FILE", help="A table of people, with a column such as user_id or device_id."
        ),
    ] = None,
    mapped: Annotated[
        list[str] | None, Option("--map", metavar="NAME=COLUMN", help="The file's column for a kind of id.")
    ] = None,
    follow: Follow = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count the rows, and erase nothing.")] = False,
    encoding: Encoding = None,
    sheet: Sheet = None,
    kafka: Kafka = None,
    kafka_topic: KafkaTopic = None,
    kafka_options: KafkaOptions = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Erase one person, or a file of people, from all stored data, for good."""
    from tapsplit.api.privacy import forgetting
    from tapsplit_protocol.folder import DataFolder

    folder, people, lines = DataFolder.open(data), [_person(user_id, ids)], []
    if file is not None:
        from tapsplit.api.privacy.id_files import read_people
        from tapsplit.files import ReadOptions

        if people[0]:
            raise TapsplitError("Give either --file or one person's ids, and not both.")
        read = read_people(
            file, name_value_pairs("--map", mapped), ReadOptions(encoding=encoding, sheet=sheet)
        )
        people = read.people
        lines.append(f"Read the ids of {len(people):,} {'person' if len(people) == 1 else 'people'}.")
        if read.empty_rows:
            lines.append(f"Rows with no id, or only a placeholder: {read.empty_rows:,}.")
        if read.unused_columns:
            lines.append(f"Columns not used, unless --map names them: {_some(read.unused_columns)}.")
    elif mapped:
        raise TapsplitError("--map names a column of --file, which is missing.")
    with progress_bar() as progress:
        done = forgetting.forget(
            folder,
            people,
            follow=follow or (),
            kafka=_kafka_settings(kafka, kafka_topic, kafka_options),
            dry_run=dry_run,
            on_progress=lambda *done: progress("Erasing", *done),
        )
    print_outcome(done, [*lines, *_describe(done, dry_run, many=len(people) > 1)], as_json)
    if done.unfinished:
        raise TapsplitError("\n".join(["The erasure is not complete.", *done.unfinished]))


@commands.command("export-person")
def export_person(
    output: Annotated[Path, Option(metavar="FILE", help="The JSON file to write. Only you can read it.")],
    user_id: UserId = None,
    ids: Ids = None,
    follow: Follow = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Save all that is stored about one person, for an access request."""
    from tapsplit.api.privacy import personal_data
    from tapsplit_protocol.folder import DataFolder

    done = personal_data.export_person(
        DataFolder.open(data), _person(user_id, ids), output, follow=follow or ()
    )
    counts = _counts(done.rows)
    lines = [f"Exported rows: {counts}." if counts else "No stored row has that id.", f"Wrote {done.file}"]
    print_outcome(done, [*lines, *_links(done.linked, done.not_followed), *done.warnings], as_json)


def _person(user_id: str | None, ids: list[str] | None) -> dict[str, str]:
    return name_value_pairs("--id", [*(ids or ()), *([f"user_id={user_id}"] if user_id else ())])


def _describe(done: "Erasure", dry_run: bool, many: bool) -> Iterator[str]:
    if counts := _counts(done.rows):
        yield f"{'Would erase' if dry_run else 'Erased'} rows: {counts}."
    else:
        ids = "those ids" if many else "that id"
        yield f"No {'readable' if done.unfinished else 'stored'} row has {ids}."
    if many and counts and done.not_found:
        named = [" ".join(f"{kind}={value}" for kind, value in ids.items()) for ids in done.not_found]
        yield f"No row was found for {len(named):,} of them, so check the spelling: {_some(named)}."
    yield from _links(done.linked, done.not_followed)
    if done.undefined_experiments:
        yield (
            f"Kept imported rows of {_some(done.undefined_experiments)} whose unit has the same value as an "
            "id. With no definition, their units count as user ids. If they are not, define the experiment "
            "and name the id again."
        )
    if done.removed_from:
        yield (
            f"{'Would remove' if dry_run else 'Removed'} the id from these definitions and their history: "
            f"{_some(done.removed_from)}. Remove it from your own files of definitions too."
        )
    if done.still_named_in:
        yield f"Change these yourself, as a parameter has the id: {_some(done.still_named_in)}."
    if done.deleted_files:
        yield (
            f"{'Would delete' if dry_run else 'Deleted'} these damaged files, which had been set aside and "
            f"may hold the id: {_some(done.deleted_files)}."
        )
    if done.in_kafka:
        yield "Kafka has the erasure. The events stay in Kafka until they expire, and no store takes them."
    yield from done.warnings


def _counts(rows: dict[str, int]) -> str:
    return ", ".join(f"{count:,} in {table}" for table, count in rows.items() if count)


def _links(followed: list[tuple[str, str]], unfollowed: "list[Unfollowed]") -> Iterator[str]:
    if followed:
        yield f"Followed to signed-out rows: {_ids(followed)}."
    for reason, why in _REASONS.items():
        if some := [(each.kind, each.value) for each in unfollowed if each.reason == reason]:
            yield f"Not followed, since {why}: {_ids(some)}."
    if some := [(each.kind, each.value) for each in unfollowed if each.reason == "named_but_shared"]:
        yield f"Other users have sent these too, so only their signed-out rows are included: {_ids(some)}."


def _ids(ids: Iterable[tuple[str, str]]) -> str:
    by_kind = defaultdict[str, list[str]](list)
    for kind, value in ids:
        by_kind[kind].append(value)
    return _some(
        [
            f"{len(values):,} of {kind}"
            if len(values) > _MAX_SHOWN_OF_A_KIND
            else ", ".join(f"{kind}={value}" for value in values)
            for kind, values in by_kind.items()
        ]
    )


def _some(items: list[str]) -> str:
    unlisted = len(items) - _MAX_SHOWN
    return ", ".join(items[:_MAX_SHOWN]) + (f" and {unlisted:,} more" if unlisted > 0 else "")
