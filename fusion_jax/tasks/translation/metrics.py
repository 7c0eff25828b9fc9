"""Scores of translations, from 0 to 100."""

import functools
import statistics
from collections.abc import Sequence
from typing import Any

_SNOWBALL = {
    "ar": "arabic",
    "da": "danish",
    "de": "german",
    "en": "english",
    "es": "spanish",
    "fi": "finnish",
    "fr": "french",
    "hu": "hungarian",
    "it": "italian",
    "nl": "dutch",
    "no": "norwegian",
    "pt": "portuguese",
    "ro": "romanian",
    "ru": "russian",
    "sv": "swedish",
}
# Scripts with no spaces, for which sacreBLEU's usual tokeniser would find one word a sentence.
_TOKENISERS = {"zh": "zh", "ja": "char", "th": "char"}


def bleu(
    references: Sequence[str], translations: Sequence[str], language: str, tokenised: bool
) -> float:
    return float(_scorer(language, tokenised).corpus_score(translations, [references]).score)


def translation_metrics(
    references: Sequence[str], translations: Sequence[str], language: str, tokenised: bool
) -> dict[str, Any]:
    """sacreBLEU's BLEU-1 to BLEU-4 and chrF, with their signatures, and `meteor_stem`.

    Text that is `tokenised` is scored as it stands: tokenising it again would add several points.
    """
    import sacrebleu

    scorers = {f"bleu{order}": _scorer(language, tokenised, order) for order in (1, 2, 3)}
    scorers |= {"bleu": _scorer(language, tokenised), "chrf": sacrebleu.CHRF()}
    scores = {
        name: float(scorer.corpus_score(translations, [references]).score)
        for name, scorer in scorers.items()
    }
    split = scorers["bleu"].tokenizer
    pairs = [
        (split(a).split(), split(b).split()) for a, b in zip(references, translations, strict=True)
    ]
    return {
        **scores,
        "bleu4": scores["bleu"],
        "meteor_stem": _meteor(pairs, language),
        **{f"{name}_signature": str(scorers[name].get_signature()) for name in ("bleu", "chrf")},
    }


def _scorer(language: str, tokenised: bool, order: int = 4) -> Any:
    import sacrebleu

    tokeniser = "none" if tokenised else _TOKENISERS.get(language, "13a")
    return sacrebleu.BLEU(tokenize=tokeniser, max_ngram_order=order, force=True)


def _meteor(pairs: Sequence[tuple[list[str], list[str]]], language: str) -> float:
    """NLTK's METEOR, matching words and Snowball stems only, as a mean over sentences.

    It is not METEOR 1.5, which also has synonyms and paraphrases, and gives other figures.
    """
    from nltk.stem import SnowballStemmer
    from nltk.translate.meteor_score import single_meteor_score

    class Matcher:
        stem = staticmethod(
            functools.cache(
                SnowballStemmer(_SNOWBALL[language]).stem if language in _SNOWBALL else str
            )
        )

        @staticmethod
        def synsets(word: str) -> list[Any]:
            return []

    scores = (single_meteor_score(*pair, stemmer=Matcher, wordnet=Matcher) for pair in pairs)
    return 100 * statistics.fmean(scores)
