import httpx
import numpy as np
import openai
import pytest
from openai.types import CreateEmbeddingResponse

from serving import serving

FILLER = "The harbour office is open on weekdays and closed on Sundays. " * 30


def test_embeddings_and_reranking_read_all_of_a_long_text(open_chats):
    with (
        serving(open_chats(encoders=True)) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="x") as client,
    ):
        texts = [
            "The dog barks.",
            "Der Hund bellt.",
            "Rent is due.",
            FILLER,
            FILLER + "The dog barks. " * 50,
            "",
        ]
        packed = client.embeddings.create(model="text-embedding-3-small", input=texts)
        plain = CreateEmbeddingResponse.model_validate(
            httpx.post(f"{url}/v1/embeddings", json={"input": texts}, timeout=60).json()
        )
        vectors = np.array([each.embedding for each in packed.data])
        assert vectors == pytest.approx(np.array([each.embedding for each in plain.data]), abs=1e-5)
        assert (
            np.linalg.norm(vectors, axis=1) == pytest.approx(1) and plain.usage.total_tokens > 800
        )
        _, german, rent, without, with_dog, _ = vectors @ vectors[0]
        assert german > 0.8 > rent and with_dog > without + 0.1

        documents = [FILLER, FILLER + "The ferry leaves at seven.", {"text": "Rent is due."}]
        body = {"query": "When does the ferry leave?", "documents": documents, "top_n": 2}
        best, other = httpx.post(f"{url}/v1/rerank", json=body, timeout=60).json()["results"]
        assert best["index"] == 1 and 1 > best["relevance_score"] > other["relevance_score"] > 0

        for field, body in (
            ("input", {"input": [[1, 2]]}),
            ("input", {"input": ["a"] * 2049}),
            ("dimensions", {"input": "a", "dimensions": 9}),
        ):
            assert httpx.post(f"{url}/v1/embeddings", json=body).json()["error"]["param"] == field
