"""The layout, format version and settings of a data folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

import msgspec

from tapsplit_protocol.errors import TapsplitError

FORMAT = 1
DEFAULT_FOLDER = "tapsplit-data"
FOLDER_VARIABLE = "TAPSPLIT_DATA"


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    time_zone: str = "UTC"
    retention_days: int | None = None


@dataclass(frozen=True)
class DataFolder:
    root: Path

    @classmethod
    def open(cls, path: str | os.PathLike[str] | None = None, *, create: bool = False) -> "DataFolder":
        """Open the store at `path`, or else at `TAPSPLIT_DATA` or the default."""
        folder = cls(Path(path or os.environ.get(FOLDER_VARIABLE) or DEFAULT_FOLDER).expanduser().resolve())
        if not folder.settings_file.exists():
            if not create:
                raise TapsplitError(
                    f"There is no Tapsplit store in {folder.root}. Name one with --data, "
                    "or make one with `tapsplit apply`, `tapsplit serve` or `tapsplit demo`."
                )
            folder.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.save_settings(Settings())
        if (found := folder.settings().format) > FORMAT:
            raise TapsplitError(
                f"The store in {folder.root} has format {found}, and this release reads up to {FORMAT}. "
                "Upgrade Tapsplit. Nothing was changed."
            )
        return folder

    @property
    def settings_file(self) -> Path:
        return self.root / "store.json"

    @property
    def definitions(self) -> Path:
        return self.root / "definitions.sqlite"

    @property
    def log(self) -> Path:
        return self.root / "log"

    @property
    def catalog(self) -> Path:
        return self.root / "warehouse.duckdb"

    @property
    def parquet(self) -> Path:
        return self.root / "warehouse"

    @property
    def cache(self) -> Path:
        """Holds only what can be computed again."""
        return self.root / "cache"

    def settings(self) -> Settings:
        try:
            return msgspec.json.decode(self.settings_file.read_bytes(), type=Settings)
        except msgspec.DecodeError as error:
            raise TapsplitError(f"{self.settings_file} is not valid: {error}.") from None

    def save_settings(self, settings: Settings) -> None:
        with NamedTemporaryFile(dir=self.root, prefix=".store-", delete=False) as draft:
            draft.write(msgspec.json.format(msgspec.json.encode(settings)) + b"\n")
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).replace(self.settings_file)
