// The open chat's id is in the address.
import { call } from "./server.js";

export const chatId = () => location.hash.match(/^#([0-9a-f]{32})$/)?.[1] ?? "";

export const callChat = (method, path, body) => call(method, `chats/${chatId()}/${path}`, body);
