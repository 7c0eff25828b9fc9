"""Between ordinary sentences and the lower-cased Moses tokens of Multi30K's official files."""

from collections.abc import Iterable

import regex

# How the masked setting's placeholder would come out of the tokeniser.
_SPLIT_MASK, _MASK = "&#91; v &#93;", "[v]"
_ENTITY = regex.compile(r"&(amp|apos|quot|lt|gt|#91|#93|#124);")


def to_tokens(sentences: Iterable[str], language: str) -> list[str]:
    """Lines that are tokens already stay as they are: they would be escaped a second time."""
    import sacremoses

    normaliser = sacremoses.MosesPunctNormalizer(language)
    tokeniser = sacremoses.MosesTokenizer(language)

    def tokens(sentence: str) -> str:
        if sentence == sentence.lower() and _ENTITY.search(sentence):
            return sentence
        line = tokeniser.tokenize(normaliser.normalize(sentence.lower()), return_str=True)
        return line.replace(_SPLIT_MASK, _MASK)

    return [tokens(sentence) for sentence in sentences]


def to_sentences(tokenised: Iterable[str], language: str) -> list[str]:
    """Detokenised and unescaped, with a capital at the start. Other capitals are lost for good."""
    import sacremoses

    detokeniser = sacremoses.MosesDetokenizer(language)
    sentences = (detokeniser.detokenize(line.split()) for line in tokenised)
    return [regex.sub(r"^\W*\w", lambda start: start[0].upper(), text) for text in sentences]
