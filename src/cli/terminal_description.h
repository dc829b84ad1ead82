#pragma once

namespace treadle::cli {

// Makes ncurses use the system's description of this terminal. The ncurses that we bundle files descriptions under
// other names than Linux systems do (78/xterm for x/xterm), and so finds none of theirs by itself.
void use_system_terminal_description();

}  // namespace treadle::cli
