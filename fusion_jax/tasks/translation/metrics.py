"""Scores of translations, from 0 to 100."""

import collections
import functools
import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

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


def subset_bleu(
    references: Sequence[str], translations: Sequence[str], language: str, tokenised: bool
) -> Callable[[np.ndarray], float]:
    """From a mask of sentences to their BLEU. Each sentence's n-grams are counted once."""
    scorer = _scorer(language, tokenised)
    pairs = zip(references, translations, strict=True)
    each = (scorer.corpus_score([translation], [[reference]]) for reference, translation in pairs)
    counts = np.array([[*x.counts, *x.totals, x.sys_len, x.ref_len] for x in each])

    def score(mask: np.ndarray) -> float:
        sums = counts[mask].sum(axis=0).tolist()
        return float(scorer.compute_bleu(sums[:4], sums[4:8], *sums[8:], "exp").score)

    return score


def typical_sentence(sentences: Sequence[str]) -> str:
    """The one whose pairs of words are commonest, among those that are not short."""
    pairs = [set(itertools.pairwise(sentence.split())) for sentence in sentences]
    counts = collections.Counter(itertools.chain.from_iterable(pairs))
    usual = max(statistics.median(map(len, pairs)), 1)
    shares = [sum(map(counts.__getitem__, own)) / max(len(own), usual) for own in pairs]
    return sentences[int(np.argmax(shares))]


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
