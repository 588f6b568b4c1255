"""Uses Chatcore through each library. It runs in an environment that has them, and not Chatcore."""

import sys
from typing import Literal

from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from llama_index.core import Document, Settings, VectorStoreIndex
from llama_index.core.tools import FunctionTool
from llama_index.embeddings.openai_like import OpenAILikeEmbedding
from llama_index.llms.openai_like import OpenAILike
from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

URL = f"{sys.argv[1]}/v1"
QUESTION = "What is the weather in Paris?"
FACTS = ["The ferry leaves at seven.", "The bunkhouse has fourteen beds."]


class Place(BaseModel):
    city: Literal["Paris", "Rome"]


def weather(city: Literal["Paris", "Rome"]) -> str:
    """Tell the weather in a city."""
    return "Sunny"


def langchain():
    for responses in (False, True):
        llm = ChatOpenAI(
            base_url=URL,
            api_key="none",
            model="any",
            temperature=0,
            max_tokens=40,
            use_responses_api=responses,
        )
        assert "".join(each.text for each in llm.stream("Say hello."))
        called = llm.bind_tools([weather], tool_choice="required").invoke(QUESTION)
        assert called.tool_calls[0]["args"]["city"] in ("Paris", "Rome")
        result = {"role": "tool", "tool_call_id": called.tool_calls[0]["id"], "content": "Sunny"}
        assert llm.invoke([QUESTION, called, result]).usage_metadata["output_tokens"]
        assert isinstance(llm.with_structured_output(Place).invoke(QUESTION), Place)
    embeddings = OpenAIEmbeddings(base_url=URL, api_key="none", check_embedding_ctx_length=False)
    assert len(embeddings.embed_documents(FACTS)[1]) == 384


def llama_index():
    Settings.llm = llm = OpenAILike(
        api_base=URL,
        api_key="none",
        model="any",
        is_chat_model=True,
        is_function_calling_model=True,
        max_tokens=40,
        temperature=0,
    )
    Settings.embed_model = OpenAILikeEmbedding(api_base=URL, api_key="none", model_name="any")
    index = VectorStoreIndex.from_documents([Document(text=each) for each in FACTS])
    answer = index.as_query_engine(similarity_top_k=1).query("How many beds are there?")
    assert answer.response and answer.source_nodes[0].text == FACTS[1]
    called = llm.predict_and_call(
        [FunctionTool.from_defaults(weather)], QUESTION, tool_required=True
    )
    assert "Sunny" in called.response


def pydantic_ai():
    for kind in (OpenAIChatModel, OpenAIResponsesModel):
        model = kind("any", provider=OpenAIProvider(base_url=URL, api_key="none"))
        settings = {"max_tokens": 60, "temperature": 0}
        assert isinstance(
            Agent(model, output_type=Place, model_settings=settings).run_sync(QUESTION).output,
            Place,
        )
        file = BinaryContent(" ".join(FACTS).encode(), media_type="text/plain")
        assert (
            Agent(model, model_settings=settings)
            .run_sync(["When does the ferry leave?", file])
            .output
        )


for use in (langchain, llama_index, pydantic_ai):
    use()
