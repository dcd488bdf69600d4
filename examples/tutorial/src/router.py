"""Asks a hosted model which team should get a support ticket."""

from pathlib import Path

from openai import OpenAI

PROMPT = Path(__file__).with_name("prompt.txt").read_text(encoding="utf-8")
client = OpenAI()


def route(ticket):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": ticket}]
    reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, temperature=0)
    return reply.choices[0].message.content.strip().lower()
