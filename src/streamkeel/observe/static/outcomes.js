// The five ways in which a request ends.

export const OUTCOMES = {
  clean: { name: "clean", meaning: "whole, with no failure" },
  recovered: { name: "recovered", meaning: "whole, after a failure was mended" },
  cut: { name: "cut", meaning: "incomplete, and the client was told" },
  refused: { name: "refused", meaning: "the client got an error" },
  client_left: { name: "client left", meaning: "it hung up before the end" },
};
