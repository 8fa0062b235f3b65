// The connection to the trainer. It answers each request once, in order.

const LOST = "The connection to xornet is lost. Start `xornet play` again, and reload this page.";
const socket = new WebSocket(`ws://${location.host}/socket`);
const waiting = [];
const settled = new Promise((resolve) => {
  socket.addEventListener("open", resolve);
  socket.addEventListener("close", resolve);
});

socket.addEventListener("message", ({ data }) => waiting.shift()(JSON.parse(data)));
socket.addEventListener("close", () => waiting.splice(0).forEach((resolve) => resolve({ error: LOST })));

export async function ask(type, fields = {}) {
  await settled;
  if (socket.readyState !== WebSocket.OPEN) throw new Error(LOST);
  socket.send(JSON.stringify({ type, ...fields }));
  const reply = await new Promise((resolve) => waiting.push(resolve));
  if (reply.error) throw new Error(reply.error);
  return reply;
}

export function bytesOf(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

export function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}
