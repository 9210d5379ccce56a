// Calls to the studio's server. The address is relative, and so holds the token.

export async function call(name, given = {}) {
  const post = () => fetch(name + location.search, { method: "POST", body: JSON.stringify(given) });
  // Chromium drops connections that it is opening whenever Docker adds a network.
  const again = () => new Promise((resolve) => setTimeout(resolve, 200)).then(post);
  const response = await post().catch(again).catch(again).catch(() => null);
  if (!response) throw Object.assign(new Error("The studio's server does not answer."), { gone: true });
  const text = await response.text();
  if (!response.ok) throw Object.assign(new Error(text), { conflict: response.status === 409, gone: response.status === 403 });
  return parse(text);
}

/** An integer that a double cannot hold keeps its digits. */
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value,
  );

export async function upload(file) {
  if (file.size > 64 << 20) throw new Error(`${file.name} is over 64 MiB. Copy it into the project folder.`);
  const url = await new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
    reader.readAsDataURL(file);
  });
  return call("upload", { name: file.name, content: url.slice(url.lastIndexOf(",") + 1) });
}
