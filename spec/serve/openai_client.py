"""OpenAI's own client against `lunatensor serve`, on loopback, with real models. `make test-openai` runs it.

LOAD_REQUESTS=2000 makes the run under load longer.
"""

import json
import os
import re
import socket
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import openai
from pydantic import BaseModel, Field

MODEL, EMBEDDING = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
KEY = "a key for tests"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


class Offer(BaseModel):
    """A price for an item."""

    item: Literal["sword", "shield"]
    price: int = Field(ge=1, le=99)


class Server(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        command = [
            f"{os.environ.get('BUILD', 'build')}/bin/lunatensor",
            "serve",
            MODEL,
            "--name",
            "smol",
            "--port",
            "0",
        ]
        command += ["--precision", "int8", "--embedding", EMBEDDING, "--api-key", KEY, "--prefix-cache", "16"]
        cls.process = cls.enterClassContext(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        cls.addClassCleanup(cls.process.kill)
        lines = []
        while not (found := re.search(r"at (http://127.0.0.1:(\d+)/v1)", lines[-1] if lines else "")):
            lines.append(cls.process.stderr.readline())
            assert lines[-1], "".join(lines)
        cls.port = int(found[2])
        direct = openai.DefaultHttpxClient(trust_env=False)  # no proxy of the environment's
        cls.client = cls.enterClassContext(
            openai.OpenAI(base_url=found[1], api_key=KEY, max_retries=0, http_client=direct)
        )

    @classmethod
    def tearDownClass(cls):
        cls.process.terminate()
        assert cls.process.wait(60) == 0, cls.process.stderr.read()

    def chat(self, messages=QUESTION, **fields):
        return self.client.chat.completions.create(**{"model": "smol", "messages": messages, "max_tokens": 12} | fields)

    def test_models_and_health(self):
        self.assertEqual(["smol", EMBEDDING], [model.id for model in self.client.models.list()])
        self.assertEqual(EMBEDDING, self.client.models.retrieve(EMBEDDING).id)
        self.assertEqual({"status": "ok"}, self.client.get(f"http://127.0.0.1:{self.port}/health", cast_to=object))

    def test_chat_is_the_same_streamed_and_reuses_its_prompt(self):
        whole = self.chat(temperature=0)
        self.assertIn("Paris", whole.choices[0].message.content)
        *chunks, last = self.chat(temperature=0, stream=True, stream_options={"include_usage": True})
        self.assertEqual(whole.choices[0].message.content, "".join(c.choices[0].delta.content or "" for c in chunks))
        self.assertEqual(whole.choices[0].finish_reason, chunks[-1].choices[0].finish_reason)
        self.assertEqual(whole.usage.total_tokens, last.usage.total_tokens)
        self.assertGreater(last.usage.prompt_tokens_details.cached_tokens, 0)

    def test_logprobs(self):
        for token in self.chat(temperature=0, logprobs=True, top_logprobs=2, max_tokens=3).choices[0].logprobs.content:
            self.assertEqual(token.token, token.top_logprobs[0].token)
            self.assertAlmostEqual(token.logprob, token.top_logprobs[0].logprob, 4)

    def test_parsed_reply(self):
        asked = [{"role": "user", "content": "Offer me a sword."}]
        reply = self.client.chat.completions.parse(model="smol", messages=asked, response_format=Offer, temperature=1.5)
        self.assertIsInstance(reply.choices[0].message.parsed, Offer)
        self.assertIsInstance(
            json.loads(self.chat(response_format={"type": "json_object"}).choices[0].message.content), dict
        )

    def test_streamed_tool_call_and_its_result(self):
        asked, tools = [{"role": "user", "content": "Sell me a shield."}], [openai.pydantic_function_tool(Offer)]
        with self.client.chat.completions.stream(
            model="smol", messages=asked, tools=tools, tool_choice="required"
        ) as stream:
            choice = stream.get_final_completion().choices[0]
        self.assertEqual("tool_calls", choice.finish_reason)
        call = choice.message.tool_calls[0]
        self.assertIsInstance(call.function.parsed_arguments, Offer)
        asked += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Sold."}]
        self.assertTrue(self.chat(asked, tools=tools, tool_choice="none").choices[0].message.content)

    def test_completions(self):
        fields = {"model": "smol", "prompt": ["1, 2, 3,", "a, b, c,"], "max_tokens": 6, "temperature": 0, "stop": ","}
        whole = self.client.completions.create(**fields, logprobs=1)
        self.assertEqual([" 4", " d"], [choice.text for choice in whole.choices])
        self.assertEqual([" d", ","], whole.choices[1].logprobs.tokens)
        chunks = self.client.completions.create(**fields, stream=True, echo=True)
        self.assertEqual("a, b, c, d", "".join(c.choices[0].text for c in chunks if c.choices[0].index == 1))

    def test_embeddings_and_rerank(self):
        texts = ["Where can I buy a sword?", "It is raining.", "The smith sells blades."]
        packed = self.client.embeddings.create(model=EMBEDDING, input=texts)
        plain = self.client.embeddings.create(model=EMBEDDING, input=texts, encoding_format="float")
        self.assertEqual([row.embedding for row in plain.data], [row.embedding for row in packed.data])
        self.assertEqual(384, len(packed.data[2].embedding))
        ranked = self.client.post("/rerank", body={"query": texts[0], "documents": texts[1:]}, cast_to=object)
        self.assertEqual([1, 0], [result["index"] for result in ranked["results"]])

    def test_errors(self):
        with self.assertRaises(openai.AuthenticationError):
            self.client.with_options(api_key="another").models.list()
        with self.assertRaises(openai.NotFoundError):
            self.chat(model="gpt-4")
        with self.assertRaises(openai.BadRequestError) as caught:
            self.chat(temperature=3)
        self.assertEqual("temperature", caught.exception.param)
        with self.assertRaises(openai.BadRequestError) as caught:
            self.chat([{"role": "user", "content": "word " * 9000}], stream=True)
        self.assertEqual("context_length_exceeded", caught.exception.code)

    def hang_up(self, number):
        """On a reply that would take minutes: in its stream, or before it has begun."""
        fields = {"model": "smol", "messages": QUESTION, "max_tokens": 4000, "logit_bias": {"2": -100}}
        if number % 20:
            with self.chat(**fields, stream=True) as stream:
                next(stream)
            return
        body = json.dumps(fields)
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\nContent-Length: {len(body)}"
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(f"{head}\r\n\r\n{body}".encode())

    def one_of_many(self, number):
        if number % 10 == 0:
            self.hang_up(number)
        elif number % 10 == 1:
            self.assertEqual(1, len(self.client.embeddings.create(model=EMBEDDING, input=f"Text {number}").data))
        elif number % 10 == 2:
            schema = {"name": "n", "schema": {"type": "integer", "minimum": 0, "maximum": number}}
            reply = self.chat(response_format={"type": "json_schema", "json_schema": schema}, max_tokens=2)
            self.assertLessEqual(json.loads(reply.choices[0].message.content), number)
        else:
            chunks = list(self.chat([{"role": "user", "content": str(number)}], max_tokens=2, stream=True))
            self.assertIn(chunks[-1].choices[0].finish_reason, ("stop", "length"))

    def test_load_from_sixteen_clients(self):
        count, megabytes = int(os.environ.get("LOAD_REQUESTS", "160")), []
        with ThreadPoolExecutor(16) as clients:
            for quarter in range(4):
                list(clients.map(self.one_of_many, range(quarter * count // 4, (quarter + 1) * count // 4)))
                status = Path(f"/proc/{self.process.pid}/status").read_text()
                megabytes.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) // 1000)
        print(f"\nResident MB after each quarter of {count} requests: {megabytes}")
        self.assertLess(megabytes[3], 1.15 * max(megabytes[:2]))


if __name__ == "__main__":
    unittest.main()
