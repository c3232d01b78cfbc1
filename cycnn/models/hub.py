"""Files from the Hugging Face hub."""

from cycnn.errors import ModelError


def download(repository: str, file: str) -> str:
    """The path of a repository's file in the hub's cache, fetched if need be."""
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise ModelError(
            "there is no such file, and models on the Hugging Face hub need its client: "
            "pip install huggingface_hub"
        ) from None
    try:
        return hf_hub_download(repository, file)
    except errors.RemoteEntryNotFoundError as error:
        raise ModelError(f"the repository has no {file}") from error
    except Exception as error:  # those of its HTTP client have no other base in common
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
        if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code in (
            401,
            403,
            404,
        ):
            problem = (
                "there is no such file, and the Hugging Face hub has no such model "
                f"or does not give access to it (HTTP {cause.response.status_code})"
            )
        elif cause is not error:
            problem = f"cannot reach the Hugging Face hub, and {file} is not in its cache ({cause})"
        else:
            problem = f"cannot download {file} from the Hugging Face hub ({error})"
        raise ModelError(problem) from error
