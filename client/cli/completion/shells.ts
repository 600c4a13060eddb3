// What completion knows of shells: how they quote words, and the script of each. It expands nothing and runs nothing.

interface TypedLine {
  /** Without their quotes and backslashes. The last is the one at the cursor, which may be empty. */
  words: string[];
  /** The quote that is still open at the cursor. */
  quote: "" | "'" | '"';
}

/** A run of spaces, a quoted piece that may lack its end, an escaped character, or plain text. */
const PIECE = /(\s+)|'([^']*)('?)|"((?:\\.?|[^"\\])*)("?)|\\(.?)|[^\s'"\\]+/gs;

export function readLine(text: string): TypedLine {
  const line: TypedLine = { words: [], quote: "" };
  let word = "";
  for (const [piece, space, single, singleEnd, double, doubleEnd, escaped] of text.trimStart().matchAll(PIECE)) {
    if (space) {
      line.words.push(word);
      word = "";
    } else word += single ?? double?.replace(/\\([$`"\\])/g, "$1") ?? escaped ?? piece;
    line.quote = singleEnd === "" ? "'" : doubleEnd === "" ? '"' : "";
  }
  line.words.push(word);
  return line;
}

/** The text as it must be typed inside that quote. */
export function escaped(text: string, quote: TypedLine["quote"]): string {
  if (quote === "'") return text.replaceAll("'", "'\\''");
  if (quote === '"') return text.replace(/[$`"\\]/g, "\\$&").replaceAll("!", '"\\!"');
  return text.replace(/[^\w/.,:@=+%\P{ASCII}-]/gu, "\\$&");
}

// Each script asks the program what may come next, so it stays right when the program is upgraded. None evaluates the answer.

const BASH = `# Completion of warmstart, for bash 4 or later. In ~/.bashrc: source <(warmstart completion bash)
_warmstart() {
  local kind word
  COMPREPLY=()
  {
    read -r kind
    while IFS= read -r word; do COMPREPLY+=("$word"); done
  } < <(warmstart completion bash --line="\${COMP_LINE:0:COMP_POINT}" --tail="$2" 2>/dev/null)
  case $kind in
    dirs) compopt -o dirnames ;;
    files) compopt -o default ;;
    words) if [[ \${COMPREPLY[0]-} == */ ]]; then compopt -o nospace; fi ;;
  esac
}
complete -F _warmstart warmstart`;

const ZSH = `#compdef warmstart
# Completion of warmstart. In ~/.zshrc, after compinit: source <(warmstart completion zsh)
_warmstart() {
  local -a answer whole folders
  local line word
  answer=("\${(@f)$(warmstart completion zsh --line="\${words[1,CURRENT-1]} $QIPREFIX$PREFIX" 2>/dev/null)}")
  case $answer[1] in
    dirs) compset -P 1 '--*='; _files -/ ;;
    files) compset -P 1 '--*='; _files ;;
    words)
      for line in "\${(@)answer[2,-1]}"; do
        word=\${line%%$'\\t'*}
        if [[ $word == */ ]]; then
          folders+=("$word")
        else
          line=\${line#*$'\\t'}
          whole+=("\${\${word//\\\\/\\\\\\\\}//:/\\\\:}\${line:+:$line}")
        fi
      done
      compadd -S '' -a folders
      _describe value whole
      (( $#folders + $#whole )) ;;
  esac
}
if [[ $funcstack[1] == _warmstart ]]; then _warmstart; else compdef _warmstart warmstart; fi`;

const FISH = `# Completion of warmstart. In ~/.config/fish/config.fish: warmstart completion fish | source
function __warmstart_complete
    set -l line (commandline --current-process --cut-at-cursor | string collect)
    set -l word (commandline --current-token --cut-at-cursor)
    set -l answer (warmstart completion fish --line="$line" 2>/dev/null)
    switch "$answer[1]"
        case dirs
            complete --do-complete "__warmstart_path $word" | string match --entire --regex '/(?:\\t|$)'
        case files
            complete --do-complete "__warmstart_path $word"
        case words
            string join -- \\n $answer[2..]
    end
end
complete --command warmstart --erase
complete --command warmstart --no-files --arguments '(__warmstart_complete)'`;

export const SCRIPTS = { bash: BASH, zsh: ZSH, fish: FISH };
