// Uses Chatcore through OpenAI's Node library, which is found from the working folder.
import assert from "node:assert";
import { createRequire } from "node:module";

const { OpenAI, toFile } = createRequire(`${process.cwd()}/`)("openai");
const client = new OpenAI({ baseURL: `${process.argv[2]}/v1`, apiKey: "none" });
const parameters = { type: "object", properties: { city: { enum: ["Paris", "Rome"] } }, required: ["city"] };

const called = await client.chat.completions
    .stream({
        model: "any",
        messages: [{ role: "user", content: "What is the weather in Paris?" }],
        tools: [{ type: "function", function: { name: "weather", parameters } }],
        tool_choice: "required",
    })
    .finalMessage();
assert.match(JSON.parse(called.tool_calls[0].function.arguments).city, /Paris|Rome/);

const file = await client.files.create({ file: await toFile(Buffer.from("The ferry leaves at seven."), "a.txt"), purpose: "user_data" });
const content = [{ type: "input_file", file_id: file.id }, { type: "input_text", text: "When does the ferry leave?" }];
const options = { model: "any", temperature: 0, max_output_tokens: 30 };
const first = await client.responses.stream({ ...options, input: [{ role: "user", content }] }).finalResponse();
assert.match(first.output[0].content[0].text, /seven|7/);
const second = await client.responses.create({ ...options, input: "Which boat leaves?", previous_response_id: first.id });
assert(second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens);
assert.equal((await client.embeddings.create({ model: "any", input: "A ferry" })).data[0].embedding.length, 384);
