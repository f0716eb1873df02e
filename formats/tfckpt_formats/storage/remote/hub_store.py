"""A repository on the Hugging Face Hub, through huggingface_hub.

All reads are of one commit, so a push in the meantime does not disturb a reader.
"""

from typing import Any, NamedTuple

from tfckpt_formats.errors import MissingFileError
from tfckpt_formats.storage.remote.fsspec_store import FsspecStore
from tfckpt_formats.storage.remote.urls import Url

_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


class _Repository(NamedTuple):
    root: str  # As the URL spells it, such as "datasets/org/name@main".
    commit: str  # The same, at the commit that its revision named when we asked.


class HubStore(FsspecStore):
    client = "huggingface_hub"
    pins_versions = True

    @classmethod
    def serves(cls, url: Url) -> bool:
        return super().serves(url) and not url.path.startswith("buckets/")  # They have no commits.

    def forget(self) -> None:
        super().forget()
        self._repository: _Repository | None = None

    @property
    def can_copy(self) -> bool:
        return False  # It can, but every step would stay in the history as a commit.

    def rename(self, source: str, target: str) -> bool:
        return False

    def _way_in(self) -> str:
        return f"If the repository is gated, accept its terms on its page. Then {_LOG_IN}"

    def _address_to_read(self, path: str) -> str:
        root, commit = self._repository = self._repository or self._find_repository()
        if not f"{path}/".startswith(f"{root}/"):  # Such as ROOT.index, another repository.
            raise FileNotFoundError(path)
        return commit + path.removeprefix(root)

    def _find_repository(self) -> _Repository:
        path = self.url.path.strip("/")
        found = self._resolve(path)
        info = self.fs._api.repo_info(
            found.repo_id, repo_type=found.repo_type, revision=found.revision
        )
        kind = "" if found.repo_type == "model" else f"{found.repo_type}s/"
        root = path.removesuffix(found.path_in_repo).rstrip("/")
        return _Repository(root, f"{kind}{found.repo_id}@{info.sha}")

    def _resolve(self, path: str) -> Any:
        fs = self.fs  # First, to name the extra if the package is missing.
        from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

        try:
            return fs.resolve_path(path)
        except FileNotFoundError as error:
            if isinstance(error.__cause__, GatedRepoError):
                raise error.__cause__ from None
            if isinstance(error.__cause__, RevisionNotFoundError):
                cause = "the repository has no such branch, tag or commit"
            else:
                cause = f"there is no such repository. Check its name; if it is private, {_LOG_IN}"
        except (ValueError, NotImplementedError):
            cause = "it names no repository. The form is hf://OWNER/NAME/FILE"
        raise MissingFileError(f"{self.url}: {cause}.")
