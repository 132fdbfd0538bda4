// Asks a model in a loop through a vendor's official SDK, set up only by the environment.
// Arguments: the API, "stream" or "plain", and the most requests to make.
const [api, mode, most] = process.argv.slice(2);
const stream = mode === "stream";
const messages = [{ role: "user", content: "hello" }];

async function joined(events, text) {
  let all = "";
  for await (const event of events) all += text(event) ?? "";
  return all;
}

const ask = {
  async anthropic() {
    const client = new (require("@anthropic-ai/sdk"))();
    const request = { model: "claude-opus-5-6", max_tokens: 8000, messages };
    return (await (stream ? client.messages.stream(request).finalMessage() : client.messages.create(request))).content[0].text;
  },
  async responses() {
    const reply = await new (require("openai"))().responses.create({ model: "gpt-6.3-astra", input: "hello", stream });
    return stream ? joined(reply, (event) => event.item?.content[0].text) : reply.output_text;
  },
  async chat() {
    const reply = await new (require("openai"))().chat.completions.create({ model: "gpt-6.3-astra", messages, stream });
    // Like most programs, this would fail on a chunk with no choices.
    return stream ? joined(reply, (chunk) => chunk.choices[0].delta.content) : reply.choices[0].message.content;
  },
  async gemini() {
    const { models } = new (require("@google/genai").GoogleGenAI)({});
    const request = { model: "gemini-3.1-pro-preview", contents: "hello" };
    return stream ? joined(await models.generateContentStream(request), (chunk) => chunk.text) : (await models.generateContent(request)).text;
  },
}[api];

(async () => {
  for (let i = 0; i < Number(most); i++) console.log(await ask());
})().catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
