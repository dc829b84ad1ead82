import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import treadle.Chat;
import treadle.Model;
import treadle.TreadleException;

/** Usage: ChatTest PACKAGE. Answers each line of standard input, and checks the rest of the binding on the first. */
public final class ChatTest {
  static void check(boolean holds) {
    if (!holds) throw new AssertionError();
  }

  static void checkThrows(Class<?> kind, String words, Runnable action) {
    try {
      action.run();
    } catch (RuntimeException thrown) {
      if (kind.isInstance(thrown) && thrown.getMessage().contains(words)) return;
      throw thrown;
    }
    throw new AssertionError("nothing was thrown for " + words);
  }

  static String reply(Chat chat, String message) {
    StringBuilder text = new StringBuilder();
    check(chat.send(message, text::append) == Chat.Finish.STOP);
    return text.toString();
  }

  static Map<String, ByteBuffer> mapFiles(Path folder) throws Exception {
    Map<String, ByteBuffer> files = new HashMap<>();
    for (Path file : Files.walk(folder).filter(Files::isRegularFile).toArray(Path[]::new)) {
      try (FileChannel channel = FileChannel.open(file)) {
        files.put(folder.relativize(file).toString(), channel.map(FileChannel.MapMode.READ_ONLY, 0, channel.size()));
      }
    }
    return files;
  }

  public static void main(String[] arguments) throws Exception {
    String[] messages = new String(System.in.readAllBytes(), StandardCharsets.UTF_8).split("\n");
    Model.Options options = new Model.Options();
    options.device = "cpu";
    String emoji = "\uD83E\uDDF5";
    checkThrows(TreadleException.class, "no " + emoji + ": not a package", () -> new Model("no " + emoji, options));

    String first;
    try (Model model = new Model(arguments[0], options); Chat chat = model.newChat("")) {
      check(model.device().equals("cpu"));
      for (String message : messages) System.out.write((reply(chat, message) + "\n").getBytes(StandardCharsets.UTF_8));
      System.out.flush();
      chat.reset();
      first = reply(chat, messages[0]);
    }

    Model model = new Model(mapFiles(Path.of(arguments[0])), options);
    Chat chat = model.newChat("");
    model.close();
    checkThrows(IllegalStateException.class, "closed", model::device);
    check(reply(chat, messages[0]).equals(first));

    chat.reset();
    check(chat.send(messages[0], text -> CompletableFuture.runAsync(chat::cancel).join()) == Chat.Finish.CANCELLED);
    chat.reset();
    checkThrows(IllegalStateException.class, "onText", () -> chat.send(messages[0], text -> chat.close()));
    chat.reset();
    chat.maxTokens = 1;
    check(chat.send(messages[0], text -> {}) == Chat.Finish.LENGTH);
    // A token for each byte, and one that ends the turn. In modified UTF-8 there would be 2401.
    checkThrows(TreadleException.class, "has 1501 tokens", () -> chat.send((emoji + "\0").repeat(300), text -> {}));
    chat.topP = 2;
    checkThrows(TreadleException.class, "top-p", () -> chat.send("", text -> {}));
    chat.close();
    chat.close();
    checkThrows(IllegalStateException.class, "closed", chat::reset);
  }
}
