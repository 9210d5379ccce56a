from openai import AsyncOpenAI, RateLimitError

from broker_runtime import BrickBase, Retry

PROMPT = "Is this review positive or negative? Answer with that one word."


class Brick(BrickBase):
    OPTIONS = ["url", "key", "model"]

    def setup(self):
        # Composer does the retries, so that they count against the rate.
        self.client = AsyncOpenAI(base_url=self.options["url"], api_key=self.options["key"], max_retries=0)

    async def process(self, review: dict):
        messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": review["text"]}]
        try:
            answer = await self.client.chat.completions.create(model=self.options["model"], messages=messages)
        except RateLimitError as error:
            if error.code == "insufficient_quota":  # no wait mends that
                raise
            raise Retry(after=float(error.response.headers.get("retry-after", 1))) from error
        return {**review, "mood": answer.choices[0].message.content.strip(" .").lower()}
