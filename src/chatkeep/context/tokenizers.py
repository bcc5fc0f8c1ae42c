"""Counting text with a model's own tokenizer. It needs the `tokenizers` extra."""

import threading
from collections.abc import Callable
from pathlib import Path

from chatkeep.model.errors import ConfigurationError

# Text is counted in pieces, since an unbroken run can overflow a tokenizer's pattern matcher or take quadratic time.
# Each cut adds about one token.
_PIECE_CHARACTERS = 4096

_counters: dict[str, Callable[[str], int]] = {}
_loading = threading.Lock()


def load_tokenizer(name: str) -> Callable[[str], int]:
    """A function that counts a text's tokens. The first call for a name may download its vocabulary, and so block.

    The name is read as the path of a `tokenizer.json` or its folder, else as a tiktoken encoding or OpenAI model, else
    as a model on the Hugging Face Hub.
    """
    if name not in _counters:  # So that one name's download holds up no name that is loaded.
        with _loading:
            if name not in _counters:
                _counters[name] = _in_pieces(_load(name))
    return _counters[name]


def _load(name: str) -> Callable[[str], int]:
    try:
        path = Path(name, "tokenizer.json") if Path(name).is_dir() else Path(name)
        if path.suffix == ".json":
            return _from_tokenizers(path)
        return _from_tiktoken(name) or _from_tokenizers(name)
    except ModuleNotFoundError as error:
        raise ConfigurationError(
            "A tokenizer needs the tokenizers extra. In Chatkeep's folder, run: pip install '.[tokenizers]'"
        ) from error
    except Exception as error:  # The libraries' file, format and network errors have no other base in common.
        raise ConfigurationError(
            f"Cannot load the tokenizer {name!r}. Name a tiktoken encoding (o200k_base), an OpenAI model, a model on "
            f"the Hugging Face Hub (openai-community/gpt2), or a tokenizer.json or its folder. The cause: {error}"
        ) from error


def _from_tiktoken(name: str) -> Callable[[str], int] | None:
    import tiktoken

    try:
        encoding_name = name if name in tiktoken.list_encoding_names() else tiktoken.encoding_name_for_model(name)
    except KeyError:
        return None
    encoding = tiktoken.get_encoding(encoding_name)
    return lambda text: len(encoding.encode_ordinary(text))


def _from_tokenizers(source: Path | str) -> Callable[[str], int]:
    from tokenizers import Tokenizer

    loaded = Tokenizer.from_file(source) if isinstance(source, Path) else Tokenizer.from_pretrained(source)
    tokenizer = loaded.compile()
    # With `encode_special_tokens`, a special token's name is ordinary text.
    return lambda text: len(
        tokenizer.encode(text, add_special_tokens=False, encode_special_tokens=True, padding=None, truncation=None)
    )


def _in_pieces(count_piece: Callable[[str], int]) -> Callable[[str], int]:
    def count(text: str) -> int:
        pieces = (text[at : at + _PIECE_CHARACTERS] for at in range(0, len(text), _PIECE_CHARACTERS))
        # A lone surrogate has no UTF-8, which the tokenizers need.
        return sum(count_piece(piece.encode(errors="replace").decode()) for piece in pieces)

    return count
